# docs/auto.md defines the terms. Sizes of logits are relative, so their scale does not matter.
paper: This project's default
forwards: 8
backwards: 0
tasks: [multilabel, segmentation]
model:
  statistics:
    class_path: lttta.auto.SimilarImages
    init_args:
      early: 0.4  # This share of the norms, from the input on, counts as early.
      width: 2.0  # An image's weight falls to 1/e at this mean squared difference of spectra.
      source_images: 4.0  # Against this many images, the source's statistics keep a quarter.
  objective:
    class_path: lttta.auto.EvidenceGate
    init_args:
      window: 256  # Statistics and evidence rest on at most this many of the latest images.
      change_t: 6.0  # At this Student's t between older and newer spectra, the older are dropped.
      probe_every: 8  # One image in this many is probed.
      cluster_weight: 8.0  # The most that similar images' votes count for, in centred logits.
      matches: 2.5  # A reference's norms share the strength of this many full ones.
      score:  # Fitted weights. It is high if the stream holds many classes.
        offset: -12.7  # It puts even odds at zero.
        survival: 9.3  # The lean remains upside down, so it is not the content's.
        blurring: 13.5  # Upside down, the images differ less, so they differed in content.
        crowding: -19.9  # The predictions still crowd once the lean is taken out.
        peak: 8.8  # Each image differs from the others in one class.
        # For a model without BatchNorm:
        sharpening: 5.4  # Upside down, one class stands out more, so it is not the content's.
        sameness: 9.3  # The images' features point the same way.
        # For a model with BatchNorm:
        alignment: -3.2  # The early statistics move the features as taking out a class would.
        change: 4.7  # They change the logits much.
        distance: 1.3  # The images lie far from the source's statistics.
        frozen_peak: -3.4  # The frozen logits single out one class as they are.
      thresholds:
        fewest_images: 12  # No decision rests on fewer unrelated, probed images.
        mild_shift: 0.4  # A smaller change of the logits, or a smaller lean, is no shift.
        clear_shift: 0.55  # Below it, a shift gets only the early statistics, in an even blend.
        most_concentration: 0.065  # Beyond it, predictions crowd into a few classes.
        least_score: 0.0  # It leaves the frozen model at a score two standard errors above this.
        staying_score: -2.5  # It returns to the frozen model at one standard error below this.
        score_error: 6.5  # The score's standard error is this, over the root of the probed images.
        least_benefit: 0.1  # The stream's statistics start above this benefit.
        staying_benefit: -0.25  # They stop below this one.
        least_content: 1.3  # Below it, the classes look alike upside down: they are textures.
        most_lean: 3.0  # Beyond it, the images are too alike to tell a shift from a class.
        most_view_noise: 0.8  # Beyond it, a mirror changes the class, and is not averaged in.
        hysteresis: 1.15  # While adapting, the two sizes of shift ease by this factor.
        least_frozen_share: 0.3  # The frozen model's least share, once its lean is taken out.
multilabel:
  objective:
    class_path: lttta.auto.MismatchGate
    init_args:
      window: 256  # As above.
      change_t: 6.0  # As above.
      probe_every: 8  # As above.
      fewest_images: 16  # No decision rests on fewer probed images.
      least_repair: 0.12  # The early statistics must take this much off the late norms' mismatch.
segmentation:
  statistics:
    init_args:
      source_images: 0.25  # One image has many pixels.
  objective:
    class_path: lttta.auto.MismatchGate
    init_args:
      window: 32  # A camera's scene changes.
      change_t: 6.0  # As above.
      probe_every: 4  # As above.
      fewest_images: 1  # As above.
      least_repair: 0.12  # As above.
