# Fine-tuned from ImageNet weights, in about 40 minutes of one core that has bfloat16 instructions.
name: cpu
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]
standard:
  stem: imagenet
  size: 64  # images are scaled up to this
  weights: timm/resnet18.a1_in1k
  epochs: 4
  batch: 64
  rate: 0.002
  weight_decay: 0.05
  shift: 2
  attack_steps: 0
  eps: 0
robust:
  stem: imagenet
  size: 32
  weights: timm/resnet18.a1_in1k
  epochs: 15
  batch: 128
  rate: 0.008  # these weights are ten times the usual size, so Adam's rate is too
  weight_decay: 0.05
  shift: 2
  attack_steps: 1
  eps: 8/255
