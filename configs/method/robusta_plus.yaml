name: robusta_plus
module: robusta_plus
version: 1
uses: [k, seed, threat, protocol, model, plus]
