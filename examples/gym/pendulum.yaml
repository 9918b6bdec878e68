# playfleet train examples/gym/pendulum.yaml --env Pendulum-v1 --run-id pendulum
behaviors:
  Pendulum:
    trainer_type: sac
    max_steps: 10000
    summary_freq: 1000
    hyperparameters:
      batch_size: 256
      buffer_size: 100000
      learning_rate: 0.001
      steps_per_update: 1
      init_entcoef: 0.2
    network_settings: {normalize: true, hidden_units: 64, num_layers: 2}
    reward_signals:
      extrinsic: {gamma: 0.98}
env_settings:
  num_areas: 1
