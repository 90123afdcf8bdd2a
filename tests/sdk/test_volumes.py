"""The choice of a new claim's storage class, and what `volume create` refuses."""

import pytest

import gpujob
from gpujob.sdk.volumes import choose_class


def storage_class(name, provisioner, default=False):
    annotations = {"storageclass.kubernetes.io/is-default-class": str(default).lower()}
    return {"metadata": {"name": name, "annotations": annotations}, "provisioner": provisioner}


DISK = storage_class("gp3", "ebs.csi.aws.com", default=True)
FILES = storage_class("efs", "efs.csi.aws.com")
NFS = storage_class("nfs", "nfs.csi.k8s.io")
UNKNOWN = storage_class("ours", "example.com/storage")


@pytest.mark.parametrize(
    ("classes", "wanted", "shared", "chosen"),
    [
        ([DISK, FILES, UNKNOWN], None, True, "efs"),
        ([DISK, FILES], None, False, "gp3"),
        ([DISK, FILES, UNKNOWN], "ours", True, "ours"),
    ],
)
def test_the_class_that_clearly_fits_is_taken(classes, wanted, shared, chosen):
    assert choose_class(classes, wanted, shared) == chosen


@pytest.mark.parametrize(
    ("classes", "wanted", "problem"),
    [
        ([DISK, UNKNOWN], None, "no storage class is known to let nodes share"),
        ([DISK, FILES, NFS], None, "several storage classes would do"),
        ([DISK, FILES], "gp3", "attaches to one node"),
        ([DISK, FILES], "gp2", "there is no storage class gp2"),
    ],
)
def test_where_no_class_clearly_fits_the_error_lists_the_classes(classes, wanted, problem):
    with pytest.raises(gpujob.JobError, match=problem) as raised:
        choose_class(classes, wanted, shared=True)
    assert "gp3 (ebs.csi.aws.com, the default): one node at a time" in str(raised.value)


def test_a_claim_is_made_once_and_an_unused_one_needs_no_force(control_plane, namespace):
    with gpujob.Client(kubeconfig=control_plane.kubeconfig, namespace=namespace) as client:
        for size in "100", "100GB", "-1Gi", "":
            with pytest.raises(gpujob.JobError, match="is not a size such as 100Gi"):
                client.volume_create("data", size=size)
        with pytest.warns(UserWarning, match="no storage class"):
            made = client.volume_create("data", size="1Ti")
        assert (made.size, made.shared, client.volume_list()) == ("1Ti", True, [made])
        with pytest.warns(UserWarning), pytest.raises(gpujob.JobError, match="already exists"):  # noqa: PT030
            client.volume_create("data", size="1Gi")
        client.volume_delete("data")
        with pytest.raises(gpujob.JobError, match="there is no claim other"):
            client.volume_delete("other", force=True)
