# A task that gets harder as the agent gets better, in a world that varies.
#
#   playfleet train configs/curriculum.yaml --env Build/game --run-id lessons
#
# Replace Jumper, in all three places, with the game's Behavior Name. The game reads a parameter
# with Academy.Instance.EnvironmentParameters.GetWithDefault("gap_width", 1f).
behaviors:
  Jumper:
    trainer_type: ppo
    max_steps: 3e6
    summary_freq: 20000
    network_settings:
      normalize: true

environment_parameters:
  gravity: 9.81                 # a constant

  friction:                     # drawn anew each time that the game reads it
    sampler_type: gaussian
    sampler_parameters: {mean: 0.6, st_dev: 0.05}

  gap_width:
    curriculum:
      - name: Narrow
        value: 1.0
        completion_criteria:    # ends when the last 200 episodes average above 0.8
          behavior: Jumper
          measure: reward
          threshold: 0.8
          min_lesson_length: 200
      - name: Mixed
        value:
          sampler_type: uniform
          sampler_parameters: {min_value: 1.0, max_value: 3.0}
        completion_criteria:    # ends at 60% of max_steps
          behavior: Jumper
          measure: progress
          threshold: 0.6
      - name: Wide              # the last lesson never ends
        value: 3.0
