# Runs every job in the image that deploy/apptainer.def builds. The binds let the jobs call SLURM.
partition: gpu
python:
  - apptainer
  - exec
  - --nv
  - --bind=/etc/slurm,/run/munge,/scratch
  - /scratch/images/sweep.sif
  - python
