"""From timings to a selector file: XGBoost, a portfolio of instances, and one distilled tree."""
