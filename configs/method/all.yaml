name: all
_target_: robusta_cli.selection.baselines.select_all
version: 1
uses: []
