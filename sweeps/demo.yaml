name: demo
sources:  # Tiles of four photos, under three kinds of synthetic haze.
  by_depth: {path: by_depth, haze: {density: medium, pattern: homogeneous, copies: 3}, val: 8, test: 4}
  patchy: {path: patchy, haze: {density: medium, pattern: patchy, copies: 3}, val: 8, test: 4}
  dense: {path: dense, haze: {density: dense, pattern: homogeneous, copies: 3}, val: 8, test: 4}
trial:
  model: {name: antn, width: 8, repeats: 1}
  crop: 48
  batch: 6
  lr: 4e-3
  steps: 200
space:
  mixture: [1:0:0, 0:0:1, 1:1:1]
  model.grid: [1x1, 2x2]
search: {seeds: 2}
