# Two teams of cooperating agents that learn by playing each other.
#
#   playfleet train configs/poca_self_play.yaml --env Build/game --num-envs 4 --run-id league
#
# In the game, give the teams different Team Ids, and put each team's agents in a group. End a
# match with a positive reward for the winners, a negative one for the losers, and 0 for a draw.
# Watch the ELO rather than the return, which stays near 0 between equals.
default_settings:
  trainer_type: poca
  max_steps: 2e7            # only the learning team's steps count
  time_horizon: 1000        # a whole match, since the reward comes at its end
  summary_freq: 20000
  hyperparameters:
    buffer_size: 20480
    batch_size: 1024
    learning_rate: 3e-4
    learning_rate_schedule: constant    # the opponent keeps changing, so keep learning
  network_settings:
    hidden_units: 256
    num_layers: 2
  self_play:
    prioritized: true       # meet most often the past selves that are hardest to beat
    save_steps: 40000       # a snapshot joins the pool of opponents this often
    window: 10              # the pool's size; it spans the whole run
    swap_steps: 4000        # opponent steps between draws from the pool
    team_change: 200000     # then the other team learns
    play_against_latest_model_ratio: 0.5
