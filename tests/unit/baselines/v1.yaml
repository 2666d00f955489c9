# A baseline of version 1, as someone might have edited it. Every later release must read it.
version: 1

programs:
- /usr/bin/python3.*

transfers:
  HtoD: 380 MiB/s
  DtoH: 1.5 kB/s  # the loss
  DtoD: 0
  network_sent: 2Mi

kernels:
- 'at::native::*'
- '*gemm*'
- layer_norm<float…>
- adam_step(float\*)
