# Which haziness factor k suits the DnCNN-refined depth map, and is one per image better?
# The transmission is 1 - k * depth. The study picks k for each image. `dncnn_vi` interprets its text.

# The study's test sets, as downloaded or as shards. Paths are relative to this file.
sources:
  frida: data/frida
  frida2: data/frida2
  o_haze: data/O-HAZE

# The denoiser is trained through the inversion, with settings that we chose. `weights` can load a DnCNN.
trial:
  model: {name: dncnn_vi, depth: 17, width: 64}
  crop: full                        # Depth is normalised, and airlight found, over the whole image.
  loss: {l1: 1}
  lr: 1e-4
  batch: 3
  steps: 10000

space:
  model.k: [0.1, 0.3, 0.5, 0.7, 0.9, predicted]

# The study's other scores. `hazesweep evaluate` gives the time per image.
metrics: [entropy, compression_ratio]

search: {seeds: 2}

# FRIDA's own size. Only O-HAZE is shrunk.
resize: 640

--- # With --quick, each section below replaces the one of the same name above.

# Datasets as downloaded, or shards. Paths are relative to this file.
sources:
  sots: data/SOTS/outdoor
  nh_haze: data/NH-HAZE
  dense_haze: data/Dense_Haze_NTIRE19

# This takes minutes on a CPU, with a shallow denoiser.
trial:
  model: {name: dncnn_vi, depth: 5, width: 12}
  crop: full                        # Depth is normalised, and airlight found, over the whole image.
  loss: {l1: 1}
  lr: 3e-3
  batch: 3
  steps: 150

# Without `confirm: 0`, the finalists are also trained on fresh seeds and scored on the test split.
search: {seeds: 2, confirm: 0}

# Scores on shrunk images cannot be compared with published ones.
resize: 96
