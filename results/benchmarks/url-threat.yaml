attackers:
- phishing
ball:
  norm: l2
  radius: 0.5
others:
  min: seen
  max: seen
columns:
  nb_hyphens:
    min: 0.0
    max: 43.0
    cost: 1/43
  nb_percent:
    min: 0.0
    max: 96.0
    cost: 1/96
  length_words_raw:
    min: 1.0
    max: 106.0
    cost: 1/105
  char_repeat:
    min: 0.0
    max: 146.0
    cost: 1/146
  longest_word_host:
    min: 1.0
    max: 62.0
    cost: 1/61
  avg_words_raw:
    min: 2.0
    max: 128.25
    cost: 1/126.25
  avg_word_path:
    min: 0.0
    max: 250.0
    cost: 1/250
  web_traffic:
    min: 0.0
    max: 10767986.0
    cost: 1/10767986
relations:
- length_hostname <= length_url
- nb_dots + nb_hyphens + nb_at + nb_qm + nb_and + nb_or + nb_eq + nb_underscore +
  nb_tilde + nb_percent + nb_slash + nb_star + nb_colon + nb_comma + nb_semicolumn
  + 3 * nb_space <= length_url
- 3 * nb_www + 4 * nb_com + 2 * http_in_path <= length_url
- nb_external_redirection <= nb_redirection
- 3 * nb_www <= length_url + 1
- 4 * nb_com <= length_url + 1
- 4 * ip <= length_url + 1
- 2 * http_in_path <= length_url + 1
