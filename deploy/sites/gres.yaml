# A site that asks for GPUs with --gres and has a CPU partition for the head.
# Copy it to ~/.config/sweep-orchestrator/sites/mine.yaml, edit it, and use slurm.profile=mine.
partition: gpu
account: my-project
gres: gpu:a100:1
cpus: 12
mem: 64G
setup:
  - module load cuda
head:
  partition: cpu
  setup: []
