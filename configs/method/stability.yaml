name: stability
_target_: robusta_cli.selection.stability.select
version: 2
uses: [k, seed, stability]
