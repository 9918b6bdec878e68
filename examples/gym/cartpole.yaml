# playfleet train examples/gym/cartpole.yaml --env CartPole-v1 --run-id cartpole
behaviors:
  CartPole:
    trainer_type: ppo
    max_steps: 100000
    summary_freq: 10000
    hyperparameters:
      batch_size: 128
      buffer_size: 512
      num_epoch: 8
      learning_rate: 0.003
      epsilon: 0.1
      beta: 0.0
      lambd: 0.95
    network_settings: {normalize: false, hidden_units: 64, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.99}
env_settings:
  num_areas: 8
fleet_settings:
  max_lag: 0  # this game costs next to nothing, so it may as well wait for each update
