# A site that hands out whole GPU nodes, and allows few jobs and no CPU-only ones.
layout: single
partition: accelerated
qos: normal
constraint: h100
cpus: 64
mem: 0
interface: ib0
flags:
  gpus-per-node: 4
  exclusive: true
