# How do the enhancers in the survey of object detection in fog compare under one protocol?
# The survey runs no experiment. This ranks them on image quality. To rank on what a detector then finds,
# add `detection: data/RTTS` and `objective: {metric: map50}`, and remove `resize`.

# Datasets as downloaded, or shards. Paths are relative to this file.
sources:
  # As in the survey, fog is synthesised on clear photos at three levels. Any folder of photos will do.
  photos: {path: data/photos, haze: {density: [light, medium, dense], copies: 3}}
  nh_haze: data/NH-HAZE
  dense_haze: data/Dense_Haze_NTIRE19
  sots: {path: data/SOTS/outdoor, role: test}   # Only scored: not used for training or ranking.

# We chose one training budget for all the rows that need training.
trial:
  model: aod_net
  lr: 1e-3
  crop: 256
  batch: 8
  steps: 50000

rows:
  identity: {model: identity}
  dcp: {model: dcp}
  clahe: {model: clahe}
  single_scale_retinex: {model: {name: retinex, sigma: 80}}
  multi_scale_retinex: {model: {name: retinex, sigma: [15, 80, 250]}}
  dip: {model: dip}
  dehaze_net: {model: dehaze_net}
  aod_net: {model: aod_net}
  cyclegan: {model: cyclegan, lr: 2e-4, batch: 1, steps: 400000, schedule: linear}
  # The survey's own proposal: CLAHE joined to a network.
  clahe_then_aod_net: {model: {name: aod_net, before: clahe}}

metrics: [ciede2000, entropy]

search: {seeds: 2}

--- # With --quick, each section below replaces the one of the same name above.

# Datasets as downloaded, or shards. Paths are relative to this file.
sources:
  sots: data/SOTS/outdoor
  nh_haze: data/NH-HAZE
  dense_haze: data/Dense_Haze_NTIRE19

# This takes minutes on a CPU. Retinex's surrounds and CLAHE's tiles suit the shrunk images. CycleGAN is far narrower.
trial:
  model: aod_net
  lr: 4e-3
  crop: 48
  batch: 3
  steps: 300

rows:
  identity: {model: identity}
  dcp: {model: dcp}
  clahe: {model: &clahe {name: clahe, tiles: 2}}
  single_scale_retinex: {model: {name: retinex, sigma: 20}}
  multi_scale_retinex: {model: {name: retinex, sigma: [4, 20, 60]}}
  dip: {model: dip}
  dehaze_net: {model: dehaze_net}
  aod_net: {model: aod_net}
  cyclegan: {model: {name: cyclegan, width: 8, blocks: 2}, lr: 2e-3, crop: 32}
  # The survey's own proposal: CLAHE joined to a network.
  clahe_then_aod_net: {model: {name: aod_net, before: *clahe}}

# Without `confirm: 0`, the finalists are also trained on fresh seeds and scored on the test split.
search: {seeds: 2, confirm: 0}

# Scores on shrunk images cannot be compared with published ones.
resize: 128
