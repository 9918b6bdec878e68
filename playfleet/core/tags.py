"""The TensorBoard tags that one part of playfleet writes and another reads."""

RETURN = "Environment/Cumulative Reward"
GROUP_RETURN = "Environment/Group Cumulative Reward"
EXPLAINED_VARIANCE = "Policy/Explained Variance"
ELO = "Self-play/ELO"
LESSON = "Environment/Lesson Number/"  # before a parameter's name
SUCCESS = "Environment/Success Rate"  # the share of ended episodes whose `is_success` is true
