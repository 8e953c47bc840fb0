# Into which grid of regions should RHR-ANTN cut an image?
# The study claims that 3x1 (three rows) dehazes more precisely than 1x3. `antn` interprets its text.

# A dataset as downloaded, or shards. The path is relative to this file.
sources:
  dense_haze: data/Dense_Haze_NTIRE19

# The optimiser, loss and kinds of augmentation are the study's. We chose the learning rate, batch and steps.
trial:
  model: {name: antn}
  crop: full                        # A grid on a crop would have different cells from one on the scored image.
  # No quarter turns: they would make 1x3 act as 3x1.
  augment: {hflip: 0.5, vflip: 0.5, rotate: 0.5, scale: 0.5, colour: 0.5}
  loss: {mse: 1, ssim: 1}
  optimizer: adam
  lr: 1e-3
  batch: 4
  steps: 20000
  # The study suggests pre-training on a larger set. Add one to `sources`, and then:
  # stages: [{mixture: larger}, {mixture: dense_haze, lr: 1e-4, steps: 5000}]

space:
  model.grid: [1x1, 1x3, 3x1, 3x3]  # Rows x columns. A cell size, such as 32px, also works.

metrics: [ciede2000]

# Grids differ little, so one seed cannot tell them apart.
search: {seeds: 3}

# Half of Dense-Haze's size, so that whole images fit in memory. It is recorded in the protocol.
resize: 800

--- # With --quick, each section below replaces the one of the same name above.

# Datasets as downloaded, or shards. Paths are relative to this file.
# The study used Dense-Haze alone. The other two show whether its result generalises.
sources:
  sots: data/SOTS/outdoor
  nh_haze: data/NH-HAZE
  dense_haze: data/Dense_Haze_NTIRE19

# This takes minutes on a CPU, with a narrow network.
trial:
  model: {name: antn, width: 8, repeats: 2}
  crop: full                        # A grid on a crop would have different cells from one on the scored image.
  mixture: 1:1:1
  # No quarter turns: they would make 1x3 act as 3x1.
  augment: {hflip: 0.5, vflip: 0.5, rotate: 0.5, scale: 0.5, colour: 0.5}
  loss: {mse: 1, ssim: 1}
  lr: 4e-3
  batch: 3
  steps: 250

# Without `confirm: 0`, the finalists are also trained on fresh seeds and scored on the test split.
search: {seeds: 3, confirm: 0}

# Scores on shrunk images cannot be compared with published ones.
resize: 64
