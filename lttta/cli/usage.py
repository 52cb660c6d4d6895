"""Help that comes at once. The parser's own needs torch, and runs to hundreds of lines."""

EVERYTHING = "--help_all"
COMMANDS = {
    "test": "Adapt over a labelled stream, and score the predictions",
    "predict": "Adapt over a folder of images, and write predictions.csv",
    "fit": "Make a posterior, Fisher or warm-up from source images",
    "export": "Write a run's adapted model, for serving without lttta",
    "sweep": "Run many methods, orders and seeds, and report them",
    "report": "Show one run's verdict, or many runs as the papers' table",
    "download": "Fetch a benchmark from its official record",
    "methods": "List the presets",
}
EXAMPLES = {
    "test": "--config configs/folder.yaml --model.source net.py:build --data.root labelled/",
    "predict": "--model.source timm:resnet50.tv_in1k --data.root photos/",
    "fit": "--config configs/cifar10c.yaml --method petal_fim --data.root train/",
}
MODEL = {
    "--model.source NAME": "timm:NAME, hf:, torchvision:, clip: or FILE.py:factory",
    "--model.weights FILE": "A checkpoint for that model",
    "--model.mean LIST": "The normalization that it was trained with,",
    "--model.std LIST": "as in 0.229,0.224,0.225",
    "--model.input_size N": 'The size that it was trained on, or "[H,W]"',
    "--model.task NAME": "classification, multilabel or segmentation",
    "--model.classes FILE": "Its class names",
}
METHOD = {
    "--config FILE": "Settings, such as configs/imagenetc.yaml",
    "--method NAME": "A preset from `lttta methods`; by default auto",
}
RUN = {
    "--model.reference DIR": "Some dozens of normal images, for auto to match",
    "--model.optimizer.lr RATE": "Any part of the method is set like this",
    "--output DIR": "The run's folder; by default a new one in runs/",
    "--resume DIR": "Carry on a stopped run",
    "--state DIR": "Start from what another run has learned",
    "--model.check false": "Skip the check of the set-up",
    "--trainer.devices N": "Share the stream among N devices",
}
DATA = {
    "test": {
        "--data.root PATH": "Class folders, a CSV manifest, or a benchmark's folder",
        "--data.domains LIST": "The domains in turn, as in fog,snow",
        "--data.corruptions LIST": "Corruptions to apply to your own images",
        "--data.severity N": "1 to 5",
        "--data.samples_per_domain N": "By default all",
        "--data.batch_size N": "By default 64, or 200 on CIFAR",
        "--baseline true": "Score the frozen model on a benchmark too",
    },
    "predict": {
        "--data.root PATH": "A folder of images, a manifest or a video",
        "--follow": "Keep reading the folder as images arrive",
        "--top_k N": "Write each image's N likeliest classes",
        "--data.batch_size N": "By default 64",
        "--data.bit_depth N": "For images of over 8 bits",
    },
    "fit": {
        "--data.root PATH": "Clean source images, in class folders or a CSV manifest",
        "--fit.images N": "How many of them to draw",
        "--fit.epochs N": "By default the paper's, as are the next two",
        "--fit.lr RATE": "The highest learning rate",
        "--fit.batch_size N": "Images in a batch",
        "--output DIR": "Where to save the result, for --model.fitted",
    },
}


def overview() -> str:
    rows = "\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items())
    start = "Start with: lttta test --config configs/quickstart.yaml"
    return f"usage: lttta COMMAND [--help]\n\n{rows}\n\n{start}"


def of_command(command: str) -> str:
    groups = {"Model": MODEL, "Images": DATA[command]}
    groups |= {"Method": METHOD} if command == "fit" else {"Method and run": METHOD | RUN}
    sections = (
        "\n".join([f"{title}:", *(f"  {flag:<29}{text}" for flag, text in flags.items())])
        for title, flags in groups.items()
    )
    opening = f"{COMMANDS[command]}:\n  lttta {command} {EXAMPLES[command]}"
    return "\n\n".join([opening, *sections, f"`lttta {command} {EVERYTHING}` lists every flag."])
