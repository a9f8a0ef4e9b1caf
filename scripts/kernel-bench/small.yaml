# measure.py writes the two tables.
kernels: kmeans.cu
arrays:
  points:    {file: digits.csv, dtype: float32, shard: true}
  centroids: {file: start.csv, dtype: float32}
  labels:    {shape: [points.rows], dtype: int32, shard: true}
  sums:      {shape: [10, 64], dtype: float32}
  counts:    {shape: [10], dtype: float32}
steps:
  - repeat: 20
    steps:
      - zero: [sums, counts]
      - {kernel: assign, threads: points.rows, args: [points, points.rows, 64, centroids, 10, labels, sums, counts]}
      - allreduce: [sums, counts]
      - {kernel: update, threads: 640, args: [centroids, 10, 64, sums, counts]}
outputs: {centroids: centroids.npy, labels: labels.npy}
