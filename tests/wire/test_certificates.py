import os
import subprocess

import pytest

from securing import Volume, self_signed
from shoal.wire.certificates import derive
from shoal.wire.credentials import Credentials

TOKEN = "kP3_x9QzL0aVbN7-rT2mYw"


def test_a_token_has_the_same_authority_in_every_version():
    assert derive(TOKEN).name == "1f32e7a5534a7369.token.shoal"


@pytest.mark.parametrize("year", [1971, 2026, 2500])
def test_another_holder_s_certificate_is_valid_whatever_the_clock_says(tmp_path, year):
    (tmp_path / "ca").write_bytes(derive(TOKEN).ca_pem)
    (tmp_path / "own").write_bytes(derive(TOKEN, ["10.0.0.1", "naïve host"]).certificate_pem)
    check = "openssl verify -x509_strict -purpose sslserver -verify_ip 10.0.0.1 -CAfile ca -attime"
    subprocess.run(
        [*check.split(), str((year - 1970) * 31_557_600), "own"], cwd=tmp_path, check=True
    )


def test_a_key_that_does_not_match_leaves_the_old_certificate_in_use(tmp_path, capsys):
    old, new, volume = self_signed(), self_signed(), Volume(tmp_path / "tls")
    volume.write(old)
    certificates = Credentials("weak", {"SHOAL_TLS_DIR": str(volume.folder)}).certificates

    def shown():
        return [bundle.certificate_pem.decode() for bundle in certificates.all()]

    assert shown() == [old["tls.crt"]]
    volume.write({**new, "tls.key": old["tls.key"]})
    assert shown() == shown() == [old["tls.crt"]]
    assert capsys.readouterr().err.count("the old ones stay in use") == 1
    volume.write(new)
    assert shown() == [new["tls.crt"]]


@pytest.mark.parametrize("files", [{}, {"ca.crt": "?"}, {"ca.crt": self_signed()["ca.crt"]}])
def test_a_node_refuses_a_folder_that_it_cannot_serve_from(tmp_path, files):
    Volume(tmp_path / "tls").write(files)
    with pytest.raises(ValueError, match=r"SHOAL_TLS_DIR is .* must hold a valid ca\.crt"):
        Credentials(TOKEN, {"SHOAL_TLS_DIR": str(tmp_path / "tls")}).check_serving("10.0.0.1")


def test_a_python_without_memfd_create_can_show_a_certificate(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    assert derive(TOKEN).server_context.num_tickets == 0
