# playfleet train examples/godot/sac.yaml --env examples/godot --run-id pucks-sac
behaviors:
  Puck:
    trainer_type: sac
    max_steps: 40000
    summary_freq: 4000
    hyperparameters:
      batch_size: 128
      buffer_size: 50000
      buffer_init_steps: 1000
      steps_per_update: 4
      learning_rate: 0.002
      init_entcoef: 0.05
      tau: 0.02
    network_settings:
      normalize: true
      hidden_units: 64
      num_layers: 2
    reward_signals:
      extrinsic:
        gamma: 0.95
engine_settings:
  no_graphics: true
