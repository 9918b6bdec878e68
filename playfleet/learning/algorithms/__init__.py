"""PPO, SAC and POCA."""
