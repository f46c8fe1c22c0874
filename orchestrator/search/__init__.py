"""What to train next, and who won. Nothing here knows of Ray or of SLURM."""
