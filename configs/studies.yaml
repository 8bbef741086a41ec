# The studies that build on the paper's comparison. Every choice is made on validation rows.
# docs/reproduction.md explains the keys, and tables.yaml has each data set's values.

# A cell of the paper's tables is the mean of its jobs under draws/, where it has any.
draws:
  tables:
    splits:
      title: Accuracy under precomputed PGD, split by split
      jobs: ["draws/precomputed/{method}/pgd/{eps}/split={split}"]
      rows: [dataset, split]
      columns: [method]
      measures: [precomputed]
    equal_size:
      title: The baselines with as many features as Robusta
      jobs: ["equal size/precomputed/{method}/pgd/{eps}/split={split}"]
      rows: [dataset, method]
      deviation: true
      note: Means over the splits, with one seed on each.
  steps:
    selecting on other splits:
      # Each split has seeds of its own, so that neither has had a part in any design.
      - name: select/split={split}/robusta/seed={seed}
        for: {split: splits, seed: seeds}
        set: &on_split {dataset.split: "{split}", seed: "{split}0{seed}"}
      - name: select/split={split}/robusta_plus/seed={seed}
        for: {split: splits, seed: seeds}
        set: {<<: *on_split, method: robusta_plus, k: "{k}"}
      - name: select/split={split}/{method}/seed={seed}
        for: {split: splits, method: baselines, k: "sizes/{method}", seed: seeds}
        set: {<<: *on_split, method: "{method}", k: "{k}"}
    validating on those splits:
      - name: validate/split={split}/{method}/seed={seed}
        for: {split: splits, method: methods, seed: seeds}
        stage: validation
        features: select/split={split}/{method}/seed={seed}
        set: {dataset.split: "{split}"}
    testing each draw:
      - name: best/split={split}/{method}
        for: {split: splits, method: methods}
        best_of: validate/split={split}/{method}/seed=
      - &draw
        name: draws/{judge}/{method}/{attack}/{first_eps}/split={split}
        for: {split: splits, judge: [precomputed], attack: [pgd, fgsm], method: methods}
        using: "{judge}"
        features: best/split={split}/{method}
        set: &attacked_on_split {dataset.split: "{split}", attack: "{attack}"}
      - <<: *draw
        for: {split: splits, judge: [test], attack: [pgd], method: methods}
      - name: draws/{judge}/{method}/{attack}/{first_eps}/seed={seed}
        for: {method: unsteady, judge: [precomputed, test], attack: [pgd, fgsm], seed: seeds}
        using: "{judge}"
        features: select/{method}/seed={seed}
        set: {attack: "{attack}"}
    selecting at Robusta's size:
      - name: select/split={split}/{method}/equal size
        for: {split: splits, k: "size of/best/split={split}/robusta", method: baselines}
        set: {dataset.split: "{split}", seed: "{split}0{first_seed}", method: "{method}", k: "{k}"}
    testing at Robusta's size:
      - name: equal size/precomputed/{method}/{attack}/{first_eps}/split={split}
        for: {split: splits, attack: [pgd, fgsm], method: baselines}
        using: precomputed
        features: select/split={split}/{method}/equal size
        set: *attacked_on_split

seeds:
  tables:
    seeds:
      title: The two Robusta methods, seed by seed
      jobs: ["seeds/{judge}/{method}/{seed}", "seeds at {eps}/{judge}/{method}/{seed}"]
      rows: [row, method]
      columns: [measure, seed]
      measures: [clean, precomputed]
  steps:
    testing every seed's subset:
      - name: seeds/{judge}/{method}/seed={seed}
        for: {judge: judges, method: [robusta, robusta_plus], seed: seeds}
        using: "{judge}"
        features: select/{method}/seed={seed}
      - &later_seeds
        name: seeds at {eps}/{judge}/{method}/seed={seed}
        for: {eps: later_budgets, judge: judges, method: [robusta], seed: seeds}
        using: "{judge}"
        features: select/robusta/seed={seed}
        set: {eps: "{eps}"}
      - <<: *later_seeds
        for: {eps: later_budgets, judge: judges, method: [robusta_plus], seed: seeds}
        features: select/robusta_plus at {eps}/seed={seed}

agents:
  tables:
    eliminated:
      title: The share of features that Robusta eliminates
      jobs: ["select/robusta/seed={seed}", "select/split={split}/robusta/seed={seed}"]
      rows: [dataset]
      measures: [eliminated]
      published: eliminated
      note: Means over the seeds, and over SpamBase's splits.
    policy:
      title: Does the agent learn?
      jobs: ["select/{agent}/seed={seed}"]
      only: {agent: [robusta, steady, control]}
      titles: {robusta: dqn=default, steady: dqn=steady, control: random policy}
      rows: [dataset, agent]
      measures: [size, early_loss, late_loss, best_loss]
      deviation: true
      note: >-
        The robust loss in % on validation rows, which the agents minimise, by fifths of the
        episodes; mean and deviation over the seeds. All other tables use dqn=default.
  steps:
    selecting with other agents:
      - name: select/{agent}/seed={seed}
        for:
          agent: {steady: {dqn: steady}, control: {dqn.policy: random}}
          seed: seeds
        set: {seed: "{seed}"}

# The paper's baselines on validation rows, with one part of our reading changed at a time.
readings:
  steps:
    testing other readings:
      - name: reading/{reading}/{method}/{attack}/{eps}
        for:
          method: read
          attack: [pgd, fgsm]
          eps: budgets
          reading:
            The default: {}
            Twin with the large batch: {protocol.twin_batch: null}
            Twin with the large batch and Table 7's rate:
              {protocol.twin_batch: null, protocol.twin_rate: null}
            Isolet left in [-1, 1]: {dataset.scale: native}
            Batch 256: {protocol.batch: 256}
            Batch 1,024: {protocol.batch: 1024}
            Batch 4,096: {protocol.batch: 4096}
            Batch 10,000: {protocol.batch: 10000}
        using: precomputed
        features: best/{method}
        set: &reading
          <<: &on_validation_rows {protocol.judged_on: validation, protocol.attacked_rows: 2000}
          protocol.trainings: 2
          attack: "{attack}"
          eps: "{eps}"
      - name: own twin/{method}/{attack}/{eps}
        for: {method: read, attack: [pgd, fgsm], eps: budgets}
        using: test
        features: best/{method}
        set: *reading
      # scikit-learn's SelectKBest keeps ten features unless it is told otherwise.
      - name: precomputed/{method}_10/{attack}/{eps}
        for: {method: at_ten, attack: [pgd, fgsm], eps: budgets}
        using: precomputed
        features: best/{method}
        first: "10"
        set: {attack: "{attack}", eps: "{eps}"}

# What a sceptic asks of CIFAR-10: is a selection any better than the robust network itself?
backbones:
  tables:
    backbones:
      title: CIFAR-10's backbones, with their own heads
      jobs: ["head/{backbone}"]
      rows: [backbone]
      measures: [clean, precomputed, white_box, long_pgd, attacked_rows]
      note: White-box is PGD-20. The long PGD adds three starts of 50 steps.
    networks:
      title: CIFAR-10's subsets
      jobs: ["{judge}/{method}/pgd/8/255"]
      only:
        dataset: [cifar10]
        method:
          [stability, mutual_info, lasso, lasso_classes, concrete, robusta, robusta_plus, f_score,
           defended]
      titles: &subsets
        f_score: F score on robust features only
        defended: Robusta+ (ours), model=adversarial
        head: The robust backbone's own head
      rows: [method]
      measures: [size, standard_features, clean, precomputed, white_box]
      note: >-
        The precomputed attack spends itself on the standard backbone and hardly moves robust
        features, so it flatters every subset that is made of them. Go by white-box, which is of
        one training.
    either_loss:
      title: The defended subset, under an equal attack
      jobs: ["either loss/{model}"]
      titles: *subsets
      rows: [model]
      measures: [size, clean, white_box]
      note: A row must stand PGD-20 on its usual loss, and PGD-20 on the margin.
    weights:
      title: Robusta on CIFAR-10, by the weight of its Gaussian error
      jobs: ["seeds/precomputed/{search}/seed={seed}", "weights/precomputed/{search}/seed={seed}"]
      only:
        dataset: [cifar10]
        search: [robusta, equal weights, "equal weights, plain IG score"]
      titles: {robusta: as configured}
      rows: [search, seed]
      measures: [size, standard_features, clean, precomputed]
  steps:
    attacking the backbones' own heads:
      - {name: "head/{role}", for: {role: backbones}, stage: "{role}_head", using: sample, paired: true}
    selecting robust features:
      - name: select/defended
        set: {method: robusta_plus, model: adversarial, k: "{k}", seed: "{first_seed}"}
      - {name: select/f_score, stage: robust_ranking, set: {k: "{k}"}}
      - {name: "select/f_score, standard", stage: standard_ranking, set: {k: "{k}"}}
      - name: select/{weights}/seed={first_seed}
        for:
          weights:
            equal weights: {search.gaussian_weight: 1}
            equal weights, plain IG score: {search.gaussian_weight: 1, search.ig_quantile: 1}
        set: {seed: "{first_seed}"}
    testing robust features:
      - name: "{judge}/{subset}/pgd/{first_eps}"
        for:
          judge: [precomputed, test]
          subset: {f_score: {}, defended: &defended {model: adversarial, protocol.trainings: 1}}
        using: "{judge}"
        features: select/{subset}
        paired: true
      - {name: either loss/head, stage: either_loss, using: sample, paired: true}
      - name: either loss/defended
        stage: either_loss
        using: sample
        features: select/defended
        set: *defended
        paired: true
      - name: mix/{count}
        for: {count: [0, 1, 2, 4, 8, 15, 30]}
        using: precomputed
        features: select/f_score, standard
        first: "{count}"
        rest_from: select/f_score
      - name: weights/precomputed/{weights}/seed={first_seed}
        for: {weights: [equal weights, "equal weights, plain IG score"]}
        using: precomputed
        features: select/{weights}/seed={first_seed}

# The paper's Figures 2, 4 and 6.
pictures:
  steps:
    attributing and ranking:
      - {name: "{stage}", for: {stage: [attributions, rankings]}, stage: "{stage}"}
    testing the existing metrics:
      - &metric
        name: metric/{metric}/{size}
        for: {metric: &metrics [mi, tree, f, ig], size: [10, 20, 40, 80, 160, 320]}
        stage: validation
        features: rankings
        ranking: "{metric}"
        first: "{size}"
      - {<<: *metric, for: {metric: *metrics, size: [784]}, features: ""}
      - &metric_attacked
        <<: *metric
        name: metric precomputed/{metric}/{size}
        using: precomputed
        set: {<<: *on_validation_rows, protocol.trainings: 1}
      - {<<: *metric_attacked, for: {metric: *metrics, size: [784]}, features: ""}

# The baselines at sizes around Robusta's, as in the paper's Appendix F, and Figure 5's curve.
sizes:
  tables:
    sized:
      title: The baselines at sizes chosen on validation rows
      jobs: ["sized/{judge}/{method}"]
      rows: [dataset, method]
      note: >-
        Under PGD at the first budget. Each baseline has the paper's size or one of three in steps
        of 5 around our Robusta's, whichever has the best mean of clean and white-box accuracy on
        validation rows.
  steps:
    selecting at sizes near Robusta's:
      - &at_size
        name: select/{method}/k={k}
        for: &near {method: baselines, k: "near_robusta/{method}"}
        set: {method: "{method}", k: "{k}", seed: "{first_seed}"}
    validating those sizes:
      - &validated_at_size
        name: validate/{method}/k={k}
        for: *near
        stage: validation
        features: select/{method}/k={k}
    testing each baseline's best size:
      - {name: "size/{method}", for: {method: baselines}, best_of: "validate/{method}/k="}
      - name: sized/{judge}/{method}
        for: {judge: judges, method: baselines}
        using: "{judge}"
        features: size/{method}
    selecting along LASSO's curve:
      - {<<: *at_size, for: &curve {method: baselines, k: "curve/{method}"}}
    validating LASSO's curve:
      - {<<: *validated_at_size, for: *curve}

# The paper's Table 7.
training:
  steps:
    trying rates and epochs:
      - name: grid/{rate}
        for: {rate: [0.01, 0.02, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.09, 0.1]}
        stage: learning_curve
        features: best/robusta
        set: {protocol.rate: "{rate}", protocol.epochs: 50}

# Prove all test rows, and attack a sample: the strong attack costs far more than a proof.
proofs:
  tables:
    proofs:
      title: What is proved
      jobs: ["proof/{model}"]
      rows: [dataset, model]
      measures: [size, clean, certified]
      titles: &models
        additive: Additive
        certified, ε 0.1: Certified, ε 0.1
        certified, ε 0.2: Certified, ε 0.2
        certified, ε 0.3: Certified, ε 0.3
        certified, ε 0.3, 1 against 5: Certified, ε 0.3, 1 against 5
        certified, ε 0.3, 2 against 6: Certified, ε 0.3, 2 against 6
        certified, ε 0.3, all pixels: Certified, ε 0.3, all pixels
      published: trees
      note: >-
        On all test rows, at the paper's ε unless another is named. Robusta+ selects for the proof,
        with one seed. The published figures are of the provably robust trees of Andriushchenko and
        Hein (NeurIPS 2019, Tables 2 and 3), which use all 784 pixels.
    proofs_attacked:
      title: The same models under the strong attack
      jobs: ["proof attacked/{model}"]
      rows: [dataset, model]
      measures: [white_box, certified, attacked_rows]
      titles: *models
      note: On a sample of the test rows. The true robust accuracy lies between the two figures.
  steps:
    selecting for proofs:
      - name: select/proof/{task}
        for: {task: proofs, k: "proof_k/{task}"}
        set: {method: robusta_plus, seed: "{first_seed}", k: "{k}"}
    proving:
      - &proof
        name: proof/{task}
        for: {task: proofs}
        stage: evaluation
        features: select/proof/{task}
        set: {attack: random}  # the cheapest
      - {<<: *proof, for: {task: proofs_on_all_features}, features: ""}
      - &attacked
        name: proof attacked/{task}
        for: {task: proofs}
        using: strong
        features: select/proof/{task}
      - {<<: *attacked, for: {task: proofs_on_all_features}, features: ""}
      - <<: *attacked
        name: proof curve/{task}/{size}
        for: {task: proofs, size: "proof_curves/{task}"}
        first: "{size}"
        set: {protocol.trainings: 1}

# The strong attack and the certificate, after standard and after adversarial training.
defences:
  tables:
    defences:
      title: Adversarial training
      jobs: ["{model}/{method}"]
      only: {model: [standard, adversarial]}
      titles: {standard: standard}
      rows: [dataset, model, method]
      measures: [size, clean, white_box, certified, attacked_rows]
      note: >-
        One training, under attack=strong at the first budget. Robusta+ selects anew for
        adversarial training.
  steps:
    selecting for adversarial training:
      - name: select/adversarial/robusta_plus
        set: {method: robusta_plus, k: "{defended_k}", seed: "{first_seed}", model: adversarial}
    running the strong attack:
      - name: "{model}/all"
        for: {model: [standard, adversarial]}
        using: strong
        set: {model: "{model}", protocol.trainings: 1}
      - name: standard/robusta_plus
        using: strong
        features: best/robusta_plus
        set: {model: standard, protocol.trainings: 1}
      - name: adversarial/robusta_plus
        using: strong
        features: select/adversarial/robusta_plus
        set: *defended

deletion:
  tables:
    deletion_selection:
      title: Selecting for deletion
      jobs: ["deletion/{method}/{run}"]
      titles: {linf: "Robusta+ (ours), selected for ℓ∞", white_box: Worst case}
      rows: [dataset, method]
      measures: [size, clean, white_box]
      note: >-
        Three features are deleted. One seed; all judged with FDROP. SpamBase's words are present
        or absent.
  steps:
    choosing K and C:
      - name: fdrop/{task}/{model}/K={K} C={C}
        for: {task: deletion_tasks, model: [svm, fdrop], K: "deletion_K/{model}", C: [0.01, 0.1, 1]}
        stage: validation
        set: {threat: deletion, model: "{model}", model.eps: "{K}", model.C: "{C}"}
    deleting features:
      - name: fdrop/{task}/{model}
        for: &tasks {task: deletion_tasks, model: [svm, fdrop]}
        best_of: fdrop/{task}/{model}/K=
      - name: fdrop/{task}/{model}/{attack}/{eps}
        for: {<<: *tasks, attack: [worst, random], eps: deletion_curve}
        stage: evaluation
        like: fdrop/{task}/{model}
        # On a linear model the worst case is exact, so nothing is left to certify.
        set: {protocol.certify: false, eps: "{eps}", attack: "{attack}"}
      - name: fdrop/{task}/{model}/weights
        for: *tasks
        stage: weight_map
        like: fdrop/{task}/{model}
    selecting for deletion:
      - name: select/deletion/{method}/seed={first_seed}
        for: {method: deletion_methods}
        using: deletion_data
        set:
          <<: &under_deletion {threat: deletion, eps: 3, model: fdrop}
          seed: "{first_seed}"
          method: "{method}"
          k: "{deletion_k}"
    selecting rivals of the same size:
      - name: select/deletion/{rival}/k={k}
        for:
          method: deletion_methods
          k: size of/select/deletion/{method}/seed={first_seed}
          rival:
            lasso: {method: lasso}
            lasso_classes: {method: lasso_classes}
            linf: {method: robusta_plus, plus.exact: true}  # or else k is only a ceiling
        using: deletion_data
        set: {seed: "{first_seed}", k: "{k}"}
    testing under deletion:
      - &judged_with_fdrop
        name: deletion/{method}/seed={first_seed}
        for: {method: deletion_methods}
        stage: evaluation
        using: deletion_data
        features: select/deletion/{method}/seed={first_seed}
        set: {<<: *under_deletion, protocol.certify: false}
      - <<: *judged_with_fdrop
        name: deletion/{rival}/k={k}
        for:
          method: deletion_methods
          k: size of/select/deletion/{method}/seed={first_seed}
          rival: [lasso, lasso_classes, linf]
        features: select/deletion/{rival}/k={k}

ablation:
  tables:
    ablation:
      title: The parts of Robusta+
      jobs: ["validate/ablation/{variant}"]
      titles: {whole: whole}
      rows: [dataset, variant]
      measures: [size, clean, attacked]
      note: One seed and one training, on validation rows.
  steps:
    selecting without parts of Robusta+:
      - name: select/ablation/{part}
        for:
          part:
            whole: {}
            no pruning: {plus.pruning: []}
            no least squares: {plus.ridges: []}
            no twin: {plus.twin_weight: 0}
            no small subsets: {plus.wrapper_size: 0}
        set: {method: robusta_plus, k: "{k}", seed: "{first_seed}"}
    validating those subsets:
      - name: validate/ablation/{part}
        for: {part: [whole, no pruning, no least squares, no twin, no small subsets]}
        stage: validation
        features: select/ablation/{part}
