name: random
_target_: robusta_cli.selection.baselines.select_random
version: 1
uses: [k, seed]
