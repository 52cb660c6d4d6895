paper: FEATHER, with fewer views
extends: feather
forwards: 10
model:
  objective: {init_args: {views: 8}}
