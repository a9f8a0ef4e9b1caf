# The doctor's kernel job. It uses only integers, so its result is exact on any number of ranks. kernel.go sets the params.
kernels: mix.cu

params: {rows: 1, passes: 1}

arrays:
  cells: &band {shape: [rows], dtype: uint32, shard: true, halo: 1}
  next:  *band
  total: {shape: [1], dtype: uint32}
  sums:  {shape: [1], dtype: uint32, per_rank: true}

steps:
  - {kernel: number, threads: cells.rows, args: [cells, cells.rows, cells.offset]}
  - repeat: passes
    steps:
      - exchange: [cells]
      - {kernel: mix, threads: cells.rows, args: [cells, next, cells.rows]}
      - swap: [cells, next]
  - {kernel: add, threads: cells.rows, args: [cells, cells.rows, total]}
  - {copy: total, into: sums}  # so that a wrong total can be traced to its rank
  - allreduce: [total]

outputs: {cells: cells.csv, total: total.csv, sums: sums.csv}
