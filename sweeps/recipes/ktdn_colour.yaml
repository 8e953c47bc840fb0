# Why did the KTDN student lose its colour?
# The study's author had three untested guesses: too little training, too small a weight on feature
# transfer, and no colour loss. Each row changes one thing, and rows with one model share one teacher.

# A dataset as downloaded, or shards. The path is relative to this file.
sources:
  nh_haze: data/NH-HAZE

# The losses and epochs are the study's: with 45 pairs, an epoch is 15 steps. We chose the rest.
trial:
  model: {name: ktdn, encoder: res2net101d, pretrained: false}
  augment: flip_rotate
  lr: 1e-4
  crop: 256
  batch: 3
  stages:
    - part: teacher
      steps: 3000
      # VGG-19 is a download of about 550 MB.
      loss: {mse: 0.495, ssim: 0.495, perceptual: {weight: 0.01, backbone: timm/vgg19.tv_in1k}}
    - part: student
      steps: 300
      loss: {l1: 1, laplacian: 1, feature_transfer: 0.01}

rows:
  study: {}
  longer: {stages.1.steps: 3000}
  more_transfer: {stages.1.loss.feature_transfer: 1}
  colour_loss: {stages.1.loss.colour: 1}
  # The study's two other proposals.
  less_laplacian: {stages.1.loss.laplacian: 0.3}
  pretrained: {model.pretrained: true}

# The perceived difference in colour. Lower is better.
objective: {metric: ciede2000}

search: {seeds: 3}

--- # With --quick, each section below replaces the one of the same name above.

# Datasets as downloaded, or shards. Paths are relative to this file.
sources:
  sots: data/SOTS/outdoor
  nh_haze: data/NH-HAZE
  dense_haze: data/Dense_Haze_NTIRE19

# This takes minutes on a CPU: a tiny encoder, and no VGG, so nothing is downloaded.
trial:
  model: {name: ktdn, encoder: tiny}
  augment: flip_rotate
  lr: 2e-3
  crop: 32
  batch: 6
  stages:
    - {part: teacher, steps: 200, loss: {mse: 0.5, ssim: 0.5}}
    - {part: student, steps: 60, loss: {l1: 1, laplacian: 1, feature_transfer: 0.01}}

rows:
  study: {}
  longer: {stages.1.steps: 300}
  more_transfer: {stages.1.loss.feature_transfer: 1}
  colour_loss: {stages.1.loss.colour: 1}
  # Another of the study's proposals. The tiny encoder has no pretrained weights.
  less_laplacian: {stages.1.loss.laplacian: 0.3}

# Without `confirm: 0`, the finalists are also trained on fresh seeds and scored on the test split.
search: {seeds: 2, confirm: 0}

# Scores on shrunk images cannot be compared with published ones.
resize: 64
