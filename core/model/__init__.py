"""The product's nouns as plain types: builds, cases, reports, regressions and mail."""
