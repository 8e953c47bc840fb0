# Light haze is plentiful, but the dehazer will meet patchy and dense haze. How much of each to train on?
name: demo
# Tiles of four photos, under three kinds of synthetic haze. Four scenes are too few to split, so each tile
# counts as one, and the scores are optimistic. Leave `scenes` out for your own data.
sources:
  light: {path: photos, scenes: image, haze: {density: light, pattern: homogeneous, copies: 2}, val: 24, test: 8}
  patchy: {path: photos, scenes: image, haze: {density: medium, pattern: patchy, copies: 1}, val: 24, test: 8}
  dense: {path: photos, scenes: image, haze: {density: dense, pattern: homogeneous, copies: 1}, val: 24, test: 8}
trial:
  model: {name: antn, width: 8, repeats: 1, grid: 2x2}
  crop: 48
  batch: 6
  lr: 4e-3
  steps: 240
space:
  mixture: simplex
search: {method: mixture}
objective: {across: {patchy: 1, dense: 1}}
validate_every: 60
