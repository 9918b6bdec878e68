# Hover: drones learn to follow their beacons. Drifting scores about 5, and good flying over 90.
behaviors:
  Hover:
    trainer_type: ppo
    max_steps: 100000
    time_horizon: 100
    summary_freq: 6400
    hyperparameters:
      batch_size: 128
      buffer_size: 2048
      learning_rate: 0.001
      learning_rate_schedule: linear
      beta: 0.001
      epsilon: 0.2
      lambd: 0.9
      num_epoch: 4
    network_settings: {normalize: true, hidden_units: 64, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.9, strength: 1.0}
env_settings:
  num_envs: 2
