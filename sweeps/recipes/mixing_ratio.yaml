# How much synthetic haze should be mixed with the little real haze there is?
# The study found that mixtures come close to each single-source model on its own domain, and recommends 1:1.

# Datasets as downloaded, or shards. Paths are relative to this file.
# If you lack one, delete its line and the rows that name it.
sources:
  haze4k: data/Haze4K
  nh_haze: data/NH-HAZE
  dense_haze: data/Dense_Haze_NTIRE19
  its: data/ITS
  ots: data/OTS
  sots_indoor: {path: data/SOTS/indoor, role: test}     # Only scored: not used for training or ranking.
  sots_outdoor: {path: data/SOTS/outdoor, role: test}

# The study's settings: GPU-days for each row. `hazesweep check` gives the cost on your machine.
trial:
  model: {name: ffa_net, blocks: 19}
  mixture: {haze4k: 1, nh_haze: 1}
  augment: {policy: flip_rotate, nh_haze: flip_rotate_scale}
  loss: {l1: 1}
  lr: 1e-4
  crop: 240
  batch: 2
  steps: 500000

rows:
  its_only: {mixture: its}
  ots_only: {mixture: ots}
  haze4k_only: {mixture: haze4k}
  nh_haze_only: {mixture: nh_haze}
  nh_haze_unaugmented: {mixture: nh_haze, augment: none}
  mix_1_1: {mixture: {haze4k: 1, nh_haze: 1}}
  mix_5_1: {mixture: {haze4k: 5, nh_haze: 1}}
  mix_10_1: {mixture: {haze4k: 10, nh_haze: 1}}
  mix_20_1: {mixture: {haze4k: 20, nh_haze: 1}}
  # Not in the study. Vertical flips put ground haze in the sky, so does 1:1 do better without them?
  mix_1_1_upright: {augment.nh_haze: upright}
  # The study leaves this open.
  with_dense_haze: {mixture: {haze4k: 1, nh_haze: 1, dense_haze: 1}}

# One synthetic and one real domain count equally. The other sources are scored but not ranked on.
objective: {metric: psnr, across: {haze4k: 1, nh_haze: 1}}

# The study trained each row once. Here the finalists get fresh seeds, to tell a lead from noise.
search: {seeds: 1, confirm: 2}

--- # With --quick, each section below replaces the one of the same name above.

# Datasets as downloaded, or shards. Paths are relative to this file. SOTS stands in for Haze4K.
sources:
  sots: data/SOTS/outdoor
  nh_haze: data/NH-HAZE
  dense_haze: data/Dense_Haze_NTIRE19

# This takes minutes on a CPU. FFA-Net would take too few steps in that time, so a small network stands in.
trial:
  model: {name: antn, grid: 1x1, width: 8, repeats: 1}
  mixture: 1:1:0                    # In the order of `sources`.
  augment: {policy: flip_rotate, nh_haze: flip_rotate_scale}
  loss: {l1: 1}
  lr: 4e-3
  crop: 48
  batch: 4
  steps: 250

rows:
  sots_only: {mixture: sots}
  nh_haze_only: {mixture: nh_haze}
  nh_haze_unaugmented: {mixture: nh_haze, augment: none}
  mix_1_1: {mixture: 1:1:0}
  mix_5_1: {mixture: 5:1:0}
  mix_10_1: {mixture: 10:1:0}
  mix_20_1: {mixture: 20:1:0}
  # Not in the study. Vertical flips put ground haze in the sky, so does 1:1 do better without them?
  mix_1_1_upright: {augment.nh_haze: upright}
  # The study leaves this open.
  with_dense_haze: {mixture: 1:1:1}

# One synthetic and one real domain count equally. Dense-Haze is scored but not ranked on.
objective: {metric: psnr, across: {sots: 1, nh_haze: 1}}

# Without `confirm: 0`, the finalists are also trained on fresh seeds and scored on the test split.
search: {seeds: 2, confirm: 0}

# Scores on shrunk images cannot be compared with published ones.
resize: 128
