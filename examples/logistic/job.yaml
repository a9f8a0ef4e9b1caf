# Logistic regression by gradient descent, until the gradient vanishes.
#
#   muster run --local 2 -f job.yaml --out results
name: logistic
kernels: logistic.cu

params:
  samples: 20000
  rate: 4
  tolerance: 1e-4

arrays:
  features: {shape: [samples, 4], dtype: float32, shard: true}
  labels:   {shape: [features.rows], dtype: uint8, shard: true}
  weights:  {shape: [features.cols], dtype: float32}
  gradient: {shape: [features.cols], dtype: float64}
  norm:     {shape: [1], dtype: float32}
  passes:   {shape: [1], dtype: int32}

steps:
  - kernel: sample
    threads: features.rows
    args: [features, labels, features.rows, features.cols, features.offset]

  - repeat: 1000
    until: {array: norm, below: tolerance}
    checkpoint_every: 50
    steps:
      - zero: [gradient]
      - kernel: accumulate
        threads: features.rows
        args: [features, labels, features.rows, features.cols, weights, gradient]
      - allreduce: [gradient]
      - kernel: descend
        threads: 1
        args: [weights, weights.len, gradient, features.total_rows, rate, norm, passes]

  - print: [weights, passes, norm]
  - kernel: check
    threads: weights.len
    args: [weights, weights.len, features.total_rows]

outputs:
  weights: weights.csv
