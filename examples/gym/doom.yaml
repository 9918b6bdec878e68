behaviors:
  Doom:
    trainer_type: ppo
    max_steps: 40000
    summary_freq: 4000
    hyperparameters: {batch_size: 64, buffer_size: 512, num_epoch: 4, learning_rate: 0.001}
    network_settings: {hidden_units: 128, num_layers: 1}
    reward_signals:
      extrinsic: {gamma: 0.95}
env_settings:
  num_areas: 4
