name: robusta
_target_: robusta_cli.selection.robusta.search.select
version: 4  # raise it when the results change, so that the store forgets the old ones
uses: [k, seed, threat, protocol, search, dqn]  # the settings that its results depend on
