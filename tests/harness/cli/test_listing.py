def test_a_verifier_with_required_settings(certbench):
    stdout, _ = certbench("list vnncomp")
    assert "folder (required)" in stdout
    assert "network = false" in stdout
