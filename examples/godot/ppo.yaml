# playfleet train examples/godot/ppo.yaml --env examples/godot --run-id pucks
behaviors:
  Puck:
    trainer_type: ppo
    max_steps: 60000
    summary_freq: 5000
    time_horizon: 64
    hyperparameters:
      batch_size: 256
      buffer_size: 2048
      num_epoch: 5
      learning_rate: 0.002
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.95
env_settings:
  num_envs: 2
engine_settings:
  no_graphics: true
