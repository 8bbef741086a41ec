name: robusta_plus
_target_: robusta_cli.selection.plus.select
version: 4
uses: [k, seed, threat, protocol, model, plus]
