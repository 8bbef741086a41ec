name: robusta
module: robusta  # a key of robusta_cli.selection.base.BUILT_IN
version: 3  # raise it when the results change, so that the store forgets the old ones
uses: [k, seed, threat, protocol, search, dqn]  # the settings that its results depend on
