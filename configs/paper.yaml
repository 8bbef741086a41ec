# The paper's comparison of the methods, which `robusta tables` always runs.
# docs/reproduction.md explains the keys, and tables.yaml has each data set's values.
steps:
  selecting with each method:
    - name: select/robusta/seed={seed}
      for: {seed: seeds}
      set: {seed: "{seed}"}
    - name: select/robusta_plus/seed={seed}
      for: {seed: seeds}
      set: &plus {method: robusta_plus, k: "{k}", seed: "{seed}"}
    - name: select/{method}/seed={seed}
      for: {method: baselines, k: "sizes/{method}", seed: seeds}
      set: {method: "{method}", k: "{k}", seed: "{seed}"}
    # Robusta+ selects anew for each budget. The others, as in the paper, select once.
    - name: select/robusta_plus at {eps}/seed={seed}
      for: {eps: later_budgets, seed: seeds}
      set: {<<: *plus, eps: "{eps}"}
  validating the subsets:
    - name: validate/{method}/seed={seed}
      for: {method: methods, seed: seeds}
      stage: validation
      features: select/{method}/seed={seed}
    - name: validate/robusta_plus at {eps}/seed={seed}
      for: {eps: later_budgets, seed: seeds}
      stage: validation
      features: select/robusta_plus at {eps}/seed={seed}
      set: {eps: "{eps}"}
  testing each method's best subset:
    - name: best/{method}
      for: {method: methods}
      best_of: validate/{method}/seed=
    - name: best/robusta_plus at {eps}
      for: {eps: later_budgets}
      best_of: validate/robusta_plus at {eps}/seed=
    - &test
      name: "{judge}/{method}/{attack}/{eps}"
      for: &first
        {judge: [precomputed, test], attack: [pgd, fgsm], eps: first_budget, method: methods}
      using: "{judge}"
      features: best/{method}
      set: {attack: "{attack}", eps: "{eps}"}
      paired: true
    - <<: *test
      for: {<<: *first, eps: later_budgets, method: baselines}
    - <<: *test
      for: {<<: *first, eps: later_budgets, method: [robusta]}
    - <<: *test
      for: {<<: *first, eps: later_budgets, method: [robusta_plus]}
      features: best/robusta_plus at {eps}
    - <<: *test
      for: {<<: *first, eps: budgets, method: [all]}
      features: ""
