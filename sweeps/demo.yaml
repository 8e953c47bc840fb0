# Light haze is plentiful, but the dehazer will meet patchy and dense haze. How much of each to train on?
name: demo
sources:  # Tiles of four photos, under three kinds of synthetic haze.
  light: {path: photos, haze: {density: light, pattern: homogeneous, copies: 2}, val: 24, test: 8}
  patchy: {path: photos, haze: {density: medium, pattern: patchy, copies: 1}, val: 24, test: 8}
  dense: {path: photos, haze: {density: dense, pattern: homogeneous, copies: 1}, val: 24, test: 8}
trial:
  model: {name: antn, width: 8, repeats: 1, grid: 2x2}
  crop: 48
  batch: 6
  lr: 4e-3
  steps: 240
space:
  mixture: simplex
search: {method: mixture, confirm: 3}
objective: {across: {patchy: 1, dense: 1}}
validate_every: 60
