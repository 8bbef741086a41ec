name: robusta_plus
module: robusta_plus
version: 2
uses: [k, seed, threat, protocol, model, plus]
