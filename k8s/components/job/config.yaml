# The job's trainer config. Put your own behaviors here.
default_settings:
  max_steps: 5000000
env_settings:
  env_path: /game/game.x86_64
  num_envs: 16
fleet_settings:
  ship_build: false  # it is in the image
