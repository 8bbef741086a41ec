name: mutual_info
_target_: robusta_cli.selection.baselines.select_mutual_info
version: 1
uses: [k, seed]
