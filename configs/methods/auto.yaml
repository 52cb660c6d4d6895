paper: This project's default
forwards: 6
backwards: 0
model:
  statistics: {class_path: Lookalikes}
  objective: {class_path: Refereed}
