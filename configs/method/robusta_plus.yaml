name: robusta_plus
module: robusta_plus
version: 3
uses: [k, seed, threat, protocol, model, plus]
