# Does it pay to classify the haze as none, mild or dense, and route each image to an expert?
# The study's classifier reached 0.93, and `hazesweep evaluate RUN RUN` gives this one's accuracy.
# `routed` interprets its text. The study never built the dense expert.

# The study's datasets, as downloaded or as shards. Paths are relative to this file.
sources:
  reside: data/OTS
  i_haze: data/I-HAZE
  o_haze: data/O-HAZE
  nh_haze: data/NH-HAZE

# Labels need no annotation: clear images are `none`, and a pair's loss of detail decides mild or dense.
trial:
  model: {name: routed, mild: ktdn, dense: antn}
  lr: 1e-4
  crop: 256
  batch: 8
  stages:
    - part: classifier
      steps: 5000
      lr: 1e-3
      crop: full
      augment: {hflip: 0.5, rotate: 0.5, scale: 0.5, brightness: 0.5}
    - {part: mild_teacher, steps: 10000, loss: {mse: 0.5, ssim: 0.5}}
    - {part: mild_student, steps: 20000, loss: {l1: 1, laplacian: 1, feature_transfer: 0.01}}
    - {part: dense, steps: 20000, lr: 1e-3}

rows:
  routed: {}
  unspecialised: {model.specialise: false}      # Both experts learn from all haze.
  no_blend: {model.sure: 0}                     # Always use the likeliest class's expert alone.
  one_network: {model: antn, stages: [{steps: 40000, lr: 1e-3}]}

search: {seeds: 2}

# The classifier trains on whole images. This is recorded in the protocol.
resize: 640

--- # With --quick, each section below replaces the one of the same name above.

# Datasets as downloaded, or shards. Paths are relative to this file.
sources:
  sots: data/SOTS/outdoor
  nh_haze: data/NH-HAZE
  dense_haze: data/Dense_Haze_NTIRE19

# This takes minutes on a CPU. KTDN would learn too little in that time, so both experts are a small network.
trial:
  model:
    name: routed
    width: 8
    mild: &small {name: antn, grid: 1x1, width: 8, repeats: 1}
    dense: *small
  lr: 4e-3
  crop: 48
  batch: 6
  steps: 200
  stages:
    # Labels need no annotation: clear images are `none`, and a pair's loss of detail decides mild or dense.
    - part: classifier
      steps: 500
      crop: full
      augment: {hflip: 0.5, rotate: 0.5, scale: 0.5, brightness: 0.5}
    - {part: mild}
    - {part: dense}

rows:
  routed: {}
  unspecialised: {model.specialise: false}      # Both experts learn from all haze.
  one_network: {model: *small, stages: [{steps: 400}]}

# Without `confirm: 0`, the finalists are also trained on fresh seeds and scored on the test split.
search: {seeds: 2, confirm: 0}

# Scores on shrunk images cannot be compared with published ones.
resize: 128
