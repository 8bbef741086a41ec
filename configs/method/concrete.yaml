name: concrete
_target_: robusta_cli.selection.concrete.select
version: 1
uses: [k, seed, concrete]
