# The time between the two prints is that of the iterations.
kernels: [kmeans.cu, data.cu]
params: {rows: 16777216, iterations: 5}
arrays:
  points:    {shape: [rows, 64], dtype: float32, shard: true}
  labels:    {shape: [points.rows], dtype: int32, shard: true}
  centroids: {shape: [10, 64], dtype: float32}
  sums:      {shape: [10, 64], dtype: float32}
  counts:    {shape: [10], dtype: float32}
steps:
  - {kernel: scatter, threads: points.len, args: [points, points.len]}
  - {kernel: scatter, threads: 640, args: [centroids, 640]}
  - print: counts
  - repeat: iterations
    steps:
      - zero: [sums, counts]
      - {kernel: assign, threads: points.rows, args: [points, points.rows, 64, centroids, 10, labels, sums, counts]}
      - allreduce: [sums, counts]
      - {kernel: update, threads: 640, args: [centroids, 10, 64, sums, counts]}
  - print: counts
