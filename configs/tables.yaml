# What `robusta tables` runs. Quick data sets come first.
datasets: [spambase, isolet, mnist, cifar10]
baselines: [stability, mutual_info, lasso, lasso_classes, concrete]
seeds: [0, 1, 2]

# What is run after the paper's comparison of the methods: names in studies.yaml, or files like it.
studies:
  [draws, training, seeds, agents, readings, backbones, pictures, sizes, proofs, defences, deletion,
   ablation]

# Values for the grids in paper.yaml and studies.yaml. A data set's plan may replace any.
usual:
  backbones: []
  # Ways to judge a subset, which a grid names with `using`.
  precomputed: &precomputed {stage: precomputed}
  test: &test {stage: evaluation, protocol.certify: false}
  strong: &strong {stage: evaluation, attack: strong, protocol.attacked_rows: 1000}
  judges: [precomputed, test]  # those of the studies
  splits: []  # values of dataset.split, over which every cell is a mean
  unsteady: []  # methods whose cell is the mean of their seeds, and not the best seed's
  at_ten: []  # methods that are also tested on their first ten features
  # The baselines whose published figures the readings are held against.
  read: [stability, mutual_info, lasso, concrete]
  # Models that are trained for their proof: on Robusta+'s subset of at most proof_k features, and
  # on its first few.
  proofs: {}
  proof_k: {}
  proof_curves: {}
  proofs_on_all_features: {}
  # Each task's `eps` is the budget at which C, and FDROP's K, are chosen.
  deletion_tasks: {}
  deletion_K: {}
  deletion_curve: []
  # Selecting for deletion.
  deletion_data: {}
  deletion_methods: []

# eps: the budgets, of which the first is the one selected for.
# k: the size of the paper's subset (Table 6), which is Robusta+'s ceiling and each baseline's size,
#   unless `sizes` has another.
# without: the studies that this data set does not have.
# defended_k: Robusta+'s ceiling under adversarial training.
# minutes: on two cores of an AMD EPYC, from an empty store, for `make tables` and then for `make studies`.
plans:
  spambase:
    eps: [8/255]
    k: 4
    sizes: {stability: 22}
    without: [backbones, pictures]
    minutes: {tables: 3, studies: 3}
    splits: [1, 2, 3, 4, 5]
    defended_k: 20
    proofs: {additive: {model: additive}, certified: {model: certified}}
    proof_k: {additive: [20], certified: [20]}
    proof_curves: {additive: [2, 5, 10]}
    deletion_tasks:
      words present or absent: {dataset.binary: true, eps: 3}
    deletion_K: {svm: [0], fdrop: [2, 3, 4]}
    deletion_curve: [0, 1, 2, 3, 5, 8]
    deletion_data: {dataset.binary: true}
    deletion_methods: [robusta, robusta_plus]
    deletion_k: 20
  isolet:
    eps: ["0.1"]
    k: 40
    sizes: {stability: 61, lasso: 45, lasso_classes: 45, concrete: 50}
    without: [backbones, pictures, deletion]
    minutes: {tables: 3, studies: 6}
    unsteady: [concrete]
    defended_k: 40
    proofs: {certified: {model: certified}}
    proof_k: {certified: [40]}
    proof_curves: {certified: [5, 10, 20]}
  mnist:
    eps: ["0.1", "0.2", "0.3"]
    k: 71
    sizes: {concrete: 66}
    without: [draws, backbones, ablation]
    minutes: {tables: 7, studies: 17}
    at_ten: [mutual_info]
    test: {<<: *test, protocol.attacked_rows: 2000}
    strong: {<<: *strong, protocol.attacked_rows: 200}
    read: [lasso, concrete]
    defended_k: 71
    proofs:
      certified, ε 0.1: {model: certified, eps: 0.1}
      certified, ε 0.2: {model: certified, eps: 0.2}
      certified, ε 0.3: &far {model: certified, eps: 0.3}
      certified, ε 0.3, 1 against 5: {<<: *far, dataset.classes: "1,5"}
      certified, ε 0.3, 2 against 6: {<<: *far, dataset.classes: "2,6"}
    proof_k:
      certified, ε 0.1: [71]
      certified, ε 0.2: [71]
      certified, ε 0.3: [71]
      certified, ε 0.3, 1 against 5: [100]
      certified, ε 0.3, 2 against 6: [100]
    proof_curves:
      certified, ε 0.1: [8, 17, 35]
    proofs_on_all_features:
      certified, ε 0.3, all pixels:  # these settings were chosen on validation rows
        <<: *far
        model.thresholds: 1
        model.steps: 4000
        model.clean_weight: 0.1
        model.weight_decay: 0.1
    deletion_tasks:
      4 against 7: {dataset.classes: "4,7", dataset.rows: 4000, eps: 10}
      3 against 8: {dataset.classes: "3,8", dataset.rows: 4000, eps: 10}
    deletion_K: {svm: [0], fdrop: [5, 10, 15]}
    deletion_curve: [0, 5, 10, 15, 25, 40]
    deletion_methods: [robusta_plus]
    deletion_k: 40
  digits:
    eps: ["0.1"]
    k: 20
    without: [draws, readings, backbones, pictures, proofs, deletion]
    minutes: {tables: 2, studies: 3}
    defended_k: 20
  cifar10:
    eps: [8/255]
    k: 30
    sizes: {lasso: 25, lasso_classes: 25}
    without: [draws, readings, pictures, proofs, defences, deletion, ablation]
    minutes: {tables: 35, studies: 6}
    backbones: [standard, robust]
    sample: &sample {protocol.attacked_rows: 500}
    precomputed: {<<: [*precomputed, *sample]}
    test: {<<: [*test, *sample], protocol.trainings: 1}
    judges: [precomputed]  # a white-box attack on images costs too much

# For datasets=FILE. The command line's k= and eps= replace these.
own:
  eps: ["0.25"]
  k: 10
  without:
    [draws, readings, backbones, pictures, training, proofs, defences, deletion, ablation]
  minutes: {tables: 3, studies: 2}
