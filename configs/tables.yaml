# What `robusta tables` runs. Quick data sets come first.
datasets: [spambase, isolet, mnist, cifar10]
baselines: [stability, mutual_info, lasso, lasso_classes, concrete]
seeds: [0, 1, 2]

# eps: the budgets, of which the first is the one selected for.
# k: Robusta+'s ceiling, which is the size of the paper's subset. defended_k: its ceiling under
# adversarial training. minutes: a rough time on two cores, from an empty store.
plans:
  spambase:
    eps: [8/255]
    k: 4
    defended_k: 20
    minutes: 7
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
    defended_k: 40
    minutes: 12
  mnist:
    eps: ["0.1", "0.2", "0.3"]
    k: 71
    defended_k: 71
    minutes: 30
    pictures: true
    deletion:
      data: {}
      eps: 3
      k: 40
      methods: [robusta, robusta_plus]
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
    defended_k: 20
    minutes: 5
  cifar10:
    eps: [8/255]
    k: 30
    minutes: 90
