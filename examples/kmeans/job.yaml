# Finds four clusters among points that are sharded over the ranks.
#
#   muster run --local 2 -f job.yaml
name: kmeans
kernels: kmeans.cu

params:
  count: 100000
  iterations: 10

arrays:
  points:    {shape: [count, 2], dtype: float32, shard: true}
  centroids: {shape: [4, points.cols], dtype: float32}
  sums:      {shape: [centroids.rows, points.cols], dtype: float64}
  members:   {shape: [centroids.rows], dtype: int32}
  error:     {shape: [1], dtype: float32}

steps:
  - kernel: scatter
    threads: points.rows
    args: [points, points.rows, points.offset]
  - kernel: guess
    threads: centroids.rows
    args: [centroids, centroids.rows]

  - repeat: iterations
    steps:
      - zero: [sums, members]
      - kernel: tally
        threads: points.rows
        args: [points, points.rows, centroids, centroids.rows, sums, members]
      - allreduce: [sums, members]
      - kernel: recentre
        threads: centroids.rows
        args: [centroids, centroids.rows, sums, members]

  - kernel: check
    threads: 1
    args: [centroids, centroids.rows, points.total_rows, error]
  - print: [centroids, members, error]
