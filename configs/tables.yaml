# What `robusta tables` runs. Quick data sets come first.
datasets: [spambase, isolet, mnist, cifar10]
baselines: [stability, mutual_info, lasso, lasso_classes, concrete]
seeds: [0, 1, 2]

# What is run after the paper's comparison of the methods. robusta_cli/paper/plan.py has each.
studies:
  [seeds, agents, readings, backbones, pictures, sizes, training, proofs, defences, deletion, ablation]

# The readings of the paper that are compared. Each changes one thing in the default.
readings:
  The default: {}
  Twin with the large batch: {protocol.twin_batch: "null"}
  Twin with the large batch and Table 7's rate:
    {protocol.twin_batch: "null", protocol.twin_rate: "null"}
  Isolet left in [-1, 1]: {dataset.scale: native}
  Batch 256: {protocol.batch: "256"}
  Batch 1,024: {protocol.batch: "1024"}
  Batch 4,096: {protocol.batch: "4096"}
  Batch 10,000: {protocol.batch: "10000"}

# eps: the budgets, of which the first is the one selected for.
# k: the size of the paper's subset (Table 6), which is Robusta+'s ceiling and each baseline's size,
#   unless `sizes` has another.
# precomputed_rows, white_box_rows: attack a sample of this many test rows.
# strong_rows: the same for attack=strong; 1,000 unless given.
# white_box_trainings: attack only so many trainings, where that is costly.
# without: the studies that this data set does not have.
# defended_k: Robusta+'s ceiling under adversarial training.
# proofs: models that are trained for their proof, on Robusta+'s subset of at most k features, or
#   with `k: null` on all. With `curve`, also on the first half, quarter and eighth of them.
# deletion: each task's `eps` is the budget at which K and C are chosen.
# minutes: on two cores of an AMD EPYC, from an empty store, for `make tables` and then for `make studies`.
plans:
  spambase:
    eps: [8/255]
    k: 4
    sizes: {stability: 22}
    without: [backbones, pictures]
    defended_k: 20
    minutes: {tables: 1, studies: 3}
    proofs:
      additive: {settings: {model: additive}, k: 20, curve: true}
      certified: {settings: {model: certified}, k: 20}
    deletion:
      data: {dataset.binary: "true"}
      eps: 3
      k: 20
      methods: [robusta, robusta_plus]
      tasks:
        words present or absent: {data: {dataset.binary: "true"}, eps: 3, curve: [0, 1, 2, 3, 5, 8]}
  isolet:
    eps: ["0.1"]
    k: 40
    sizes: {stability: 61, lasso: 45, lasso_classes: 45, concrete: 50}
    without: [backbones, pictures, deletion]
    defended_k: 40
    minutes: {tables: 3, studies: 6}
    proofs:
      certified: {settings: {model: certified}, k: 40, curve: true}
  mnist:
    eps: ["0.1", "0.2", "0.3"]
    k: 71
    sizes: {concrete: 66}
    white_box_rows: 2000
    strong_rows: 200
    without: [backbones, ablation]
    defended_k: 71
    minutes: {tables: 8, studies: 16}
    proofs:
      certified, ε 0.1: {settings: {model: certified, eps: "0.1"}, k: 71, curve: true}
      certified, ε 0.2: {settings: {model: certified, eps: "0.2"}, k: 71}
      certified, ε 0.3: {settings: &far {model: certified, eps: "0.3"}, k: 71}
      certified, ε 0.3, all pixels:  # these settings were chosen on validation rows
        k: null
        settings:
          <<: *far
          model.thresholds: "1"
          model.steps: "4000"
          model.clean_weight: "0.1"
          model.weight_decay: "0.1"
      certified, ε 0.3, 1 against 5: {settings: {<<: *far, dataset.classes: "1,5"}, k: 100}
      certified, ε 0.3, 2 against 6: {settings: {<<: *far, dataset.classes: "2,6"}, k: 100}
    deletion:
      data: {}
      eps: 3
      k: 40
      methods: [robusta_plus]
      tasks:
        4 against 7: &pair
          data: {dataset.classes: "4,7", dataset.rows: "4000"}
          eps: 10
          curve: [0, 5, 10, 15, 25, 40]
        3 against 8:
          <<: *pair
          data: {dataset.classes: "3,8", dataset.rows: "4000"}
  digits:
    eps: ["0.1"]
    k: 20
    without: [readings, backbones, pictures, proofs, deletion]
    defended_k: 20
    minutes: {tables: 2, studies: 3}
  cifar10:
    eps: [8/255]
    k: 30
    sizes: {lasso: 25, lasso_classes: 25}
    precomputed_rows: 500
    white_box_rows: 500
    white_box_trainings: 1
    without: [readings, pictures, proofs, defences, deletion, ablation]
    minutes: {tables: 35, studies: 6}

# For datasets=FILE. The command line's k= and eps= replace these.
own:
  eps: ["0.25"]
  k: 10
  without: [readings, backbones, pictures, training, proofs, defences, deletion, ablation]
  minutes: {tables: 3, studies: 2}
